# SST-2: the sentiment of film reviews. Socher et al. 2013; no licence is stated. The test labels are hidden, so the
# validation split is the test data, and dev data is split off the training data.
task: classification
train: stanfordnlp/sst2:train
test: stanfordnlp/sst2:validation
text_column: sentence
label_column: label
model: sentence-transformers/all-MiniLM-L6-v2
