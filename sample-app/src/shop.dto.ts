import { IsUUID, Length } from 'class-validator';

export class CouponDto {
  @Length(1, 64)
  couponId!: string;
}

export class CouponLockDto extends CouponDto {
  @IsUUID()
  orderId!: string;
}

export interface Offer {
  percentOff: number;
}
