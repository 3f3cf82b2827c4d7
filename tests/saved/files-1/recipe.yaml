task: ner
encoding: utf-8
labels: []
precision: fp32
sample: false
model: bilstm
epochs: 1
batch_size: 8
learning_rate: 0.01
lowest_rate: 0.25
warmup: 0.1
weight_decay: 0.01
max_grad_norm: 1.0
label_smoothing: 0.1
class_weights: false
frozen_layers: 0
patience: 0
seed: 3
seeds: 1
max_length: 256
crf: true
scheme: bioes
label_all_subwords: false
processes: 1
accumulation: 1
gradient_checkpointing: false
checkpoint_seconds: 120.0
trackers: []
provenance:
  identity:
    task: ner
    encoding: utf-8
    labels: []
    precision: fp32
    model: bilstm
    epochs: 1
    lowest_rate: 0.25
    warmup: 0.1
    weight_decay: 0.01
    max_grad_norm: 1.0
    label_smoothing: 0.1
    class_weights: false
    frozen_layers: 0
    seed: 3
    seeds: 1
    scheme: bioes
    label_all_subwords: false
    processes: 1
    accumulation: 1
    gradient_checkpointing: false
    train data: 6962e55cb97bb83678e788ba742dbe08adc1ad44c2b6b06505df33a3787d4b1b
    dev data: 8ad9bb2c09b6a32d3fdd5935298ee20fd3f1a916e4499e5c0628c23ac9d3fb30
  versions:
    finetune-encoders: 0.1.0
    torch: 2.13.0+cpu
    transformers: 5.27.1
    accelerate: 1.16.0
    tokenizers: 0.23.3
