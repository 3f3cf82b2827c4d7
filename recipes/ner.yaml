# Shows ner on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: ner
sample: true
train: samples/ner/train.conll
dev: samples/ner/dev.conll
test: samples/ner/test.conll
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
