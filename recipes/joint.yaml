# Shows intents with slots on a small model-labelled sample. Give your own `train`, and only the task is kept.
task: joint
sample: true
train: samples/joint/train.jsonl
dev: samples/joint/dev.jsonl
test: samples/joint/test.jsonl
model: sentence-transformers/all-MiniLM-L6-v2
epochs: 10
