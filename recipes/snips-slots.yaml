# SNIPS: slots in requests to a voice assistant. Coucke et al. 2018, as prepared in JointBERT, CC0.
task: ner
train: https://raw.githubusercontent.com/monologg/JointBERT/00324f60dda4a491b2913bc3065ae93966caea3f/data/snips/train/seq.{in,out}
dev: https://raw.githubusercontent.com/monologg/JointBERT/00324f60dda4a491b2913bc3065ae93966caea3f/data/snips/dev/seq.{in,out}
test: https://raw.githubusercontent.com/monologg/JointBERT/00324f60dda4a491b2913bc3065ae93966caea3f/data/snips/test/seq.{in,out}
model: sentence-transformers/all-MiniLM-L6-v2
