# For --model din or dien on Amazon Books, with tables that can be sharded. Not tuned on it.
#   rec-dist prepare amazon reviews_Books_5.json.gz --meta meta_Books.json.gz --protocol din --out books
dim: 64
hidden: [200, 80]
max_history: 100
batch_size: 4096
epochs: 2
validations_per_epoch: 4
