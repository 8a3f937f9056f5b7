# NFM's layers as in its authors' code. The optimizers are rec-dist's own.
dim: 64
hidden: [64]
batch_norm: true
bi_dropout: 0.5
dropout: 0.2
