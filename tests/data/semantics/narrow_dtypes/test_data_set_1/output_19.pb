	B
y20_0_keptJ