	B
y19_1_keptJ