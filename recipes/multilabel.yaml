# Shows multilabel on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: multilabel
sample: true
train: samples/multilabel/train.jsonl
dev: samples/multilabel/dev.jsonl
test: samples/multilabel/test.jsonl
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
