/* What a Cortex-M4 runs before main. A board's own SDK has this already. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];
void initialise_monitor_handles(void); /* newlib's files, through the debugger */
int main(void);

void start(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turn on floating point. */
    __asm__ volatile("dsb; isb");
    memcpy(data_start, data_in_flash, data_end - data_start);
    memset(data_end, 0, bss_end - data_end);
    initialise_monitor_handles();
    const int status = main();
    fflush(stdout);
    _exit(status);
}

static void fault(void) { _exit(2); }

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {start, fault, fault}};
