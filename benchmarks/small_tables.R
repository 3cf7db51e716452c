# One gnm fit of each table, from gnm's own random start. Prints a line a table: seconds and deviance.
# Arguments: a file with a table a line in row-major order, the number of rows, and k.
suppressMessages(library(gnm))
arguments <- commandArgs(trailingOnly = TRUE)
tables <- as.matrix(read.table(arguments[1]))
rows <- as.integer(arguments[2])
cells <- expand.grid(col = factor(seq_len(ncol(tables) / rows)), row = factor(seq_len(rows)))
formula <- as.formula(sprintf("count ~ col + instances(Mult(row, col), %s)", arguments[3]))

set.seed(1)
warm_up <- data.frame(count = c(9, 2, 1, 3, 8, 2, 1, 4, 7), expand.grid(col = factor(1:3), row = factor(1:3)))
invisible(gnm(count ~ col + Mult(row, col), eliminate = row, family = poisson, data = warm_up, verbose = FALSE))
for (i in seq_len(nrow(tables))) {
  cells$count <- tables[i, ]
  began <- Sys.time()
  fit <- tryCatch(
    suppressWarnings(gnm(formula, eliminate = row, family = poisson, data = cells, verbose = FALSE)),
    error = function(error) NULL
  )
  cat(as.numeric(Sys.time() - began, units = "secs"), format(if (is.null(fit)) Inf else deviance(fit), digits = 15), "\n")
}
