	B
y18_1_keptJ