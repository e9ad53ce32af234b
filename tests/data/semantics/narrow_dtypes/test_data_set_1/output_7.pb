	B
y17_0_keptJ