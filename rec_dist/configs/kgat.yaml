# KGAT's recipe for Amazon-book (Wang et al., 2019), with the attention that its paper describes.
dim: 64
relation_dim: 64
layers: [64, 32, 16]
dropout: 0.1
propagation: full
batch_size: 1024
kg_batch_size: 2048
l2: 1.0e-5
table_optimizer: dense
learning_rate: 0.0001
epochs: 1000
validations_per_epoch: 0.1
patience: 10
learning_rate_drop: 1.0
cutoffs: [20, 40, 60, 80, 100]
bpr_mf_epochs: 1000
bpr_mf: {batch_size: 1024, l2: 1.0e-5, table_optimizer: dense, learning_rate: 0.0001, patience: 10, learning_rate_drop: 1.0}
