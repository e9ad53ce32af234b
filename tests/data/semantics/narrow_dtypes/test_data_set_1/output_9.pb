	B
y17_1_keptJ