# Banking77: 77 intents of a bank's customers. Casanueva et al. 2020, CC BY 4.0.
task: classification
train: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/train.csv
test: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/test.csv
model: sentence-transformers/all-MiniLM-L6-v2
