# DIEN at its authors' sizes and rate.
dim: 18
hidden: [200, 80]
max_history: 100
auxiliary_weight: 1
batch_size: 128
table_optimizer: dense
learning_rate: 0.001
epochs: 3
