# Amazon Books (2014) as ComiRec prepares it:
#   rec-dist prepare amazon reviews_Books_5.json.gz --meta meta_Books.json.gz --config books-prepare --out books
protocol: comirec
min_count: 5
split: user
ratios: [8, 1, 1]
