# CoNLL-2003: entities in English news. Tjong Kim Sang and De Meulder 2003. The texts are from the Reuters Corpus, and
# its agreement limits them to research.
task: ner
train: eriktks/conll2003
data_revision: refs/convert/parquet
text_column: tokens
label_column: ner_tags
model: distilbert/distilbert-base-cased
