# DCN-V2 with a mixture of low-rank experts, which is cheaper than full matrices.
cross: mixture
rank: 32
experts: 4
cross_layers: 3
