/* The linker refuses an image that does not fit these. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(start)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) bss_end = .; } > RAM
    /* The stack, and the heap that stdio's buffers take. The model has no heap. */
    .spare (NOLOAD) : ALIGN(8) { end = .; . += 6K; stack_top = .; } > RAM
    data_in_flash = LOADADDR(.data);
}
