# ComiRec-SA as its authors train it on Books (prepare with --config books-prepare), validating about every 1,000 steps.
dim: 64
interests: 4
max_history: 20
negatives: 1280
batch_size: 128
table_optimizer: dense
learning_rate: 0.001
epsilon: 0.000001
max_steps: 1000000
validations_per_epoch: 40
learning_rate_drop: 1
patience: 50
