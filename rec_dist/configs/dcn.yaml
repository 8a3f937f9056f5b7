# DCN for tens of millions of rows, at BARS's sizes. The optimizers are rec-dist's own.
cross_layers: 4
hidden: [1000, 1000, 1000, 1000, 1000]
dropout: 0.2
batch_size: 10000
