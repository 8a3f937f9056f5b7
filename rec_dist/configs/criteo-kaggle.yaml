# For --model deepfm on all 46 M rows of Criteo's Kaggle set, and not tuned on them. bars/ has the published recipes.
#   rec-dist prepare criteo train.txt --protocol bars --out criteo
dim: 16
hidden: [400, 400, 400]
batch_size: 8192
epochs: 3
validations_per_epoch: 4
