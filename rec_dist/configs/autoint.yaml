# AutoInt's layers as in its authors' code (prepare with --protocol autoint). The optimizers are rec-dist's own.
attention_layers: 3
heads: 2
head_dim: 32
scale_scores: true
rectify_projections: true
layer_norm: true
batch_size: 1024
