ORIGIN = "beside the file"
