#include "textflag.h"

#define SYS_clone3 435

// func vfork(args *cloneArgs, size uintptr, c *child) int
TEXT ·vfork(SB), NOSPLIT, $8-32
	MOVQ args+0(FP), DI
	MOVQ size+8(FP), SI
	MOVQ $SYS_clone3, AX
	SYSCALL
	TESTQ AX, AX
	JZ    child
	MOVQ  AX, ret+24(FP)
	RET

child:
	MOVQ c+16(FP), AX
	MOVQ AX, 0(SP)
	CALL ·runChild(SB)
	UNDEF
