/* Needs nothing, so it can be linked in any way. */
#include <stdio.h>

int main(void)
{
    puts("hello");
}
