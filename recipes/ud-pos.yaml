# UD French Sequoia: universal parts of speech. Candito, Seddah et al., LGPL-LR.
task: pos
train: https://raw.githubusercontent.com/UniversalDependencies/UD_French-Sequoia/f5b049600c89d2cf15ebbec860f75d703884d32b/fr_sequoia-ud-train.conllu
dev: https://raw.githubusercontent.com/UniversalDependencies/UD_French-Sequoia/f5b049600c89d2cf15ebbec860f75d703884d32b/fr_sequoia-ud-dev.conllu
test: https://raw.githubusercontent.com/UniversalDependencies/UD_French-Sequoia/f5b049600c89d2cf15ebbec860f75d703884d32b/fr_sequoia-ud-test.conllu
model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
