	B
y18_0_keptJ