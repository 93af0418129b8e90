/* What GCC makes of a static in an inline function. Clang does not, so it is spelled out. */
__asm__(
    ".pushsection .data\n"
    ".globl _ZZ9SingletonvE8instance\n"
    ".type _ZZ9SingletonvE8instance, %gnu_unique_object\n"
    ".size _ZZ9SingletonvE8instance, 8\n"
    "_ZZ9SingletonvE8instance: .quad 0\n"
    ".popsection\n");
