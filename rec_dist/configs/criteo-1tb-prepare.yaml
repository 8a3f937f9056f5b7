# Criteo 1TB: train on days 0 to 21, validate on day 22, and test on day 23.
#   rec-dist prepare criteo 'day_*.gz' --config criteo-1tb-prepare --out criteo-1tb
time: day
cuts: [22, 23]
min_count: 15
