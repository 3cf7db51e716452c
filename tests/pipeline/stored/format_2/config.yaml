seed: 7
sweeps:
  counts: {family: [dirichlet, uniform, planted, zipf, independent, diagonal], rows: 4, columns: 4, samples: 100000, replicates: 2, k: 1}
  options: {family: dirichlet, rows: 5, columns: 5, smoothing: 0.01, exclude: diagonal, starts: 4, k: [0, 1]}
tables:
  eyes: {example: caith, k: [1, 2]}
