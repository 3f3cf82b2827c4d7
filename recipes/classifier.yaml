# Shows classification on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: classification
sample: true
train: samples/classifier/train.csv
dev: samples/classifier/dev.csv
test: samples/classifier/test.csv
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
