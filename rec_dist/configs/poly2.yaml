# Poly2 for tens of millions of rows, whose pairs would collide in the default table.
pair_buckets: 16777216
