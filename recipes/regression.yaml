# Shows regression on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: regression
sample: true
train: samples/regression/train.csv
dev: samples/regression/dev.csv
test: samples/regression/test.csv
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
