# DeepFM at the sizes that BARS uses on all of Criteo (prepare with --protocol bars). The optimizers are rec-dist's own.
dim: 16
hidden: [1000, 1000, 1000, 1000, 1000]
dropout: 0.2
batch_size: 10000
