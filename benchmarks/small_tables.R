# One gnm fit of each table, from gnm's own random start. Prints a line a table: seconds and deviance.
# Arguments: a file with a table a line in row-major order, the number of rows, and k.
suppressMessages(library(gnm))
arguments <- commandArgs(trailingOnly = TRUE)
tables <- as.matrix(read.table(arguments[1]))
rows <- as.integer(arguments[2])
cells <- expand.grid(col = factor(seq_len(ncol(tables) / rows)), row = factor(seq_len(rows)))
formula <- as.formula(sprintf("count ~ col + instances(Mult(row, col), %s)", arguments[3]))

set.seed(1)
for (i in c(1, seq_len(nrow(tables)))) {  # the first fit warms up
  cells$count <- tables[i, ]
  began <- Sys.time()
  fit <- tryCatch(
    suppressWarnings(gnm(formula, eliminate = row, family = poisson, data = cells, verbose = FALSE)),
    error = function(error) NULL
  )
  cat(as.numeric(Sys.time() - began, units = "secs"), format(if (is.null(fit)) Inf else deviance(fit), digits = 15), "\n")
}
