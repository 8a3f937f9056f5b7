# Amazon Electronics (2014) as DIN prepares it, without a validation set:
#   rec-dist prepare amazon reviews_Electronics_5.json.gz --meta meta_Electronics.json.gz \
#     --config electronics-prepare --out electronics
protocol: din
min_count: 1
split: no-valid
