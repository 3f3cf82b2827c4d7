# CoNLL-2000: phrase chunks. Tjong Kim Sang and Buchholz 2000. The texts are the Wall Street Journal's, from the Penn
# Treebank, and have no open licence.
task: ner
train: eriktks/conll2000
data_revision: refs/convert/parquet
text_column: tokens
label_column: chunk_tags
model: distilbert/distilbert-base-cased
