# For --model dcnv2 on 8 GPUs (prepare with --config criteo-1tb-prepare). Sized by `rec-dist plan`, and not tuned.
dim: 128
structure: stacked
cross: low_rank
rank: 512
cross_layers: 3
hidden: [1024, 1024, 512, 256]
batch_size: 65536  # 8,192 for each GPU
epochs: 1
validations_per_epoch: 20
