	B
y19_0_keptJ