# GBDT+LR at the paper's sizes.
trees: 500
leaves: 12
