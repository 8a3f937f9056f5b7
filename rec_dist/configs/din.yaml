# DIN as its authors train it on Electronics (prepare with --config electronics-prepare), but for their drop in the rate.
dim: 64
hidden: [80, 40]
attention_hidden: [80, 40]
activation: dice
batch_size: 32
optimizer: sgd
learning_rate: 1
table_optimizer: dense
clip_norm: 5
epochs: 4
