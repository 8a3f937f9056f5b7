# BPR-MF under KGAT's protocol, for sparse data of Amazon-book's size.
dim: 64
batch_size: 1024
l2: 1.0e-5
table_optimizer: dense
learning_rate: 0.0001
epochs: 1000
validations_per_epoch: 0.1
patience: 10
learning_rate_drop: 1.0
cutoffs: [20, 40, 60, 80, 100]
