# Logistic regression. With no vectors to unsettle, its table takes a higher rate than the default.
table_learning_rate: 0.05
