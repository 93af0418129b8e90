# cmake -DINPUT=<file> -DOUTPUT=<file> -P BytesToList.cmake
# Writes the bytes of a file as a list that an array's initializer can include.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
file(WRITE ${OUTPUT} "${bytes}\n")
