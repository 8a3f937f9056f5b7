# FFM as libffm trains it. With batch_size 1, these are its very steps.
dim: 4
normalise: true
table_optimizer: adagrad
table_learning_rate: 0.2
table_accumulator: 1
l2: 0.00002
epochs: 15
validations_per_epoch: 1
patience: 1
