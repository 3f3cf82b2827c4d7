# STS Benchmark: the similarity of two sentences, from 0 to 5. Cer et al. 2017. The scores are CC BY-SA 4.0; the
# licences of the texts vary.
task: regression
train: https://raw.githubusercontent.com/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385/data/stsb-en-train.csv
dev: https://raw.githubusercontent.com/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385/data/stsb-en-dev.csv
test: https://raw.githubusercontent.com/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385/data/stsb-en-test.csv
header: false
text_column: 1
pair_column: 2
label_column: 3
model: sentence-transformers/all-MiniLM-L6-v2
