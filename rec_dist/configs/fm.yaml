# FM at its default sizes. Copy this file to change them.
dim: 16
init_std: 0.01
