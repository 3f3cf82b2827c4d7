# Shows pos on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: pos
sample: true
train: samples/pos/train.conllu
dev: samples/pos/dev.conllu
test: samples/pos/test.conllu
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
