	B
y20_1_keptJ