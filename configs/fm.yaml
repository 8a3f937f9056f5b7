# FM at the sizes of the `criteo` benchmark, which are the defaults. Copy this file to change them.
dim: 16
init_std: 0.01
table_learning_rate: 0.02
