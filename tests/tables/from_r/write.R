# Writes the files of this folder (R 4.2). Run it here: Rscript write.R
counts <- margin.table(HairEyeColor, 1:2)
long <- as.data.frame(counts)
status <- occupationalStatus
quoted <- unclass(counts)
rownames(quoted)[1] <- 'jet "black", 5"'

write.csv(counts, "hair_eye-table.csv")
write.csv(long, "hair_eye-long.csv")
write.csv(addmargins(counts), "hair_eye-margins.csv")
write.csv2(counts / 8, "hair_eye-eighths.csv")
write.table(counts, "hair_eye-table.txt")
write.table(long, "hair_eye-long.txt")
write.table(quoted, "hair_eye-quoted.txt")
write.ftable(ftable(counts), "hair_eye-ftable.txt")
write.csv(unname(unclass(counts)), "hair_eye-matrix.csv", row.names = FALSE)
write.csv(status, "occupational_status-table.csv")
write.csv(status, "occupational_status-no-row-names.csv", row.names = FALSE)
write.csv(as.data.frame(status), "occupational_status-long.csv")
write.table(status, "occupational_status-table.tsv", sep = "\t", quote = FALSE)
write.csv(warpbreaks[c("wool", "tension")], "warpbreaks.csv")
